"""The `rollick codec` commands."""

import json
from pathlib import Path

from PIL import Image
from support.codec import SMALL_PORTRAIT, create_channel_classifier
from support.helpers import read_files, run_command, run_python


def test_encode_mirrors_directory_and_reports_corrupt_file():
    Path("in/deep").mkdir(parents=True)
    for name in "a.jpg", "a.png", "deep/b.heic":
        SMALL_PORTRAIT.save(f"in/{name}")
    Path("in/truncated.jpg").write_bytes(Path("in/a.jpg").read_bytes()[:2000])
    Image.new("L", SMALL_PORTRAIT.size, 255).save("mask.png")
    original_files = read_files("in")
    process = run_command(
        "codec", "encode", "in", "-o", "out", "--masks", "mask.png", "--json", status=1
    )
    failed_inputs = [record["input"] for record in json.loads(process.stdout)["failed"]]
    assert failed_inputs == ["in/truncated.jpg"]
    assert {*map(str, read_files("out"))} == {"out/a.jpg.heic", "out/a.png.heic", "out/deep/b.heic"}
    assert read_files("in") == original_files


# Runs the command line, and raises SIGINT when the second image has been recorded.
INTERRUPT_AFTER_TWO_IMAGES = """
import signal
from rollick.cli.main import main
from rollick.problems.codec.comparison import ComparisonRecorder

measure_images = ComparisonRecorder.measure_images

def measure_until_interrupted(self, paths, on_image):
    def interrupt_after_second():
        if len(self.measurements) == 2:
            signal.raise_signal(signal.SIGINT)

    measure_images(self, paths, interrupt_after_second)

ComparisonRecorder.measure_images = measure_until_interrupted
main()
"""


def test_interrupted_bench_reports_finished_images():
    Path("in").mkdir()
    for index in range(6):
        SMALL_PORTRAIT.resize((64, 64)).save(f"in/{index}.png")
    create_channel_classifier("model.onnx")
    arguments = "codec bench in --model model.onnx --agent rule --method jpeg --plot a.png --json"
    process = run_python("-c", INTERRUPT_AFTER_TWO_IMAGES, *arguments.split(), status=130)
    result = json.loads(process.stdout)
    assert (result["reason"], result["photos"]) == ("interrupted", 2)
    assert list(result["methods"]) == ["uniform", "jpeg"] and Path("a.png").exists()
