import csv
from pathlib import Path

from support.helpers import run_command
from support.triage import create_threshold_interviewer


def test_triage_predict_writes_each_input_row_with_its_key():
    create_threshold_interviewer().save("interviewer.safetensors")
    Path("cases.csv").write_text("id,dose,Verdict\n007,9,a\n,,\nB2,1,c\nC3,7,d\n")
    run_command("triage", "predict", "interviewer.safetensors", "cases.csv", "--out", "out.csv")
    rows = csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines())
    assert [(row["row"], row["id"], row["input Verdict"], row["verdict"]) for row in rows] == [
        ("1", "007", "a", "yes"),
        ("2", "", "", "no"),
        ("3", "B2", "c", "no"),
        ("4", "C3", "d", "yes"),
    ]
