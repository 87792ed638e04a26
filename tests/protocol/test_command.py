"""Options from the command line, the environment and a settings file."""

import json
import os

import pytest


def init(hushgrid, folder, *arguments, **variables):
    hushgrid("init", folder, "--key-bits", 2048, *arguments, env=os.environ | variables)
    return json.loads((folder / "aggregator" / "deployment.json").read_text())["settings"]


def test_the_command_line_beats_the_environment_which_beats_the_file(hushgrid, tmp_path):
    config = tmp_path / "settings.toml"
    text = (
        'Alpha = 50\r\nsigma = "1 Hour"\r\nepsilon = 0.1\r\nsensitivity-w = 500\r\nloss = 0.1\r\n'
    )
    config.write_text(text, encoding="utf-8-sig")

    settings = init(
        hushgrid, tmp_path / "site", "--config", config, "--alpha", 70,
        HUSHGRID_ALPHA="60", HUSHGRID_SENSITIVITY_W="2000",
    )  # fmt: skip

    assert (settings["alpha"], settings["sigma_s"]) == (70, 3600)
    assert (settings["noise"]["epsilon"], settings["noise"]["sensitivity_w"]) == ("1/10", 2000)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("alhpa = 50", "'alhpa'"),
        ("alpha = ", "line 1"),
        ("alpha = 40.5", "--alpha"),
        ("[alpha]\nx = 1", "is a table"),
        ("alpha = 50\nALPHA = 60", "twice"),
    ],
)
def test_a_bad_settings_file_is_refused_with_the_cause(hushgrid, tmp_path, text, cause):
    (tmp_path / "settings.toml").write_text(text + "\n")

    done = hushgrid("init", tmp_path / "site", "--config", tmp_path / "settings.toml", status=2)

    assert cause in done.stderr
    assert not (tmp_path / "site").exists()
