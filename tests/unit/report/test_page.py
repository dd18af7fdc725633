"""The HTML report, in a real browser and for incomplete or corrupted runs."""

import json
import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from support.envs import CounterEnv
from support.helpers import edit_json, run_command

import rollick

# HTML, Matplotlib mathtext and Jinja syntax, all of which must be displayed literally.
MARKUP_NAME = '<img src=x onerror="document.title=1"> $x^$ {{7*7}} & é'


@pytest.fixture
def browser_page():
    executable_names = "google-chrome", "chromium", "chromium-browser"
    executable_path = next(filter(None, map(shutil.which, executable_names)), None)
    if not executable_path and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable_path)
        yield browser.new_page(viewport={"width": 1200, "height": 900}, offline=True)
        browser.close()


@pytest.fixture
def multi_seed_directory():
    rollick.train_seeds(CounterEnv, seeds=2, steps=10, out="all")
    return "all"


def test_report_renders_offline_and_escapes_markup(browser_page):
    rollick.train("CartPole-v1", steps=3000, out="cartpole")
    rollick.train(CounterEnv, steps=3000, out=MARKUP_NAME)
    edit_json(
        f"{MARKUP_NAME}/run.json", env="</td><script>alert(1)</script>", settings={"<b>": "<i>"}
    )
    edit_json(f"{MARKUP_NAME}/record.json", notes=["<h1>note</h1>"])
    process = run_command("report", "cartpole", MARKUP_NAME, "--json")
    assert json.loads(process.stdout)["report"] == "report.html"

    browser_events, report_url = [], Path("report.html").resolve().as_uri()
    browser_page.on("request", lambda request: browser_events.append(request.url))
    browser_page.on("console", lambda message: browser_events.append(message.text))
    browser_page.goto(report_url)
    assert browser_page.locator("td .name").all_inner_texts() == ["cartpole", MARKUP_NAME]
    assert browser_page.locator("script, b, i").count() == 0
    assert browser_page.locator("h1").count() == 1

    is_decoded = browser_page.evaluate("[...document.images].map(image => image.naturalWidth > 0)")
    assert is_decoded == [True, True]
    video = browser_page.locator("video")
    assert video.evaluate("video => video.play().then(() => video.videoWidth)") == 600
    assert "Name it with --env" in browser_page.inner_text("body")
    assert "simulator" in browser_page.locator(".key").first.inner_text()
    for width in 1200, 380:
        browser_page.set_viewport_size({"width": width, "height": 900})
        assert browser_page.evaluate("document.documentElement.scrollWidth") <= width
    assert [event for event in browser_events if not event.startswith("data:")] == [report_url]


def test_report_includes_run_without_results(multi_seed_directory):
    for file_name in "record.json", "policy.safetensors":
        Path(multi_seed_directory, "seed-1", file_name).unlink()
    findings_by_directory = rollick.write_report(multi_seed_directory, "page.html")
    assert list(findings_by_directory) == ["all/seed-0", "all/seed-1"]


def test_report_accepts_returns_near_float_limits():
    rollick.train(CounterEnv, steps=10, out="run")
    history = [dict(steps=1, seconds=1, eval_return=value) for value in (1e308, -1e308)]
    edit_json("run/record.json", history=history, target=1e308)
    assert rollick.write_report("run", "page.html")


def test_report_rejects_corrupted_history(multi_seed_directory):
    edit_json(f"{multi_seed_directory}/seed-0/record.json", history=[{"steps": "$x$"}])
    with pytest.raises(rollick.Error, match=r"record\.json.*damaged"):
        rollick.write_report(multi_seed_directory, "page.html")
