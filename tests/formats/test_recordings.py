"""A recording gives back exactly the values that were recorded, whichever release wrote it."""

from pathlib import Path
from random import Random

from hermes_host.frontends.pytest_plugin import recording_file
from tests.formats.recorded_values import TEXTS, VALUES, write


def read(path):
    return recording_file.read(path).servers["s"].calls[0].arguments


def assert_same(found, expected):
    """Compare the text of each value, since `1 == 1.0 == True`."""
    assert ascii(found).split(", ") == ascii(expected).split(", ")


def test_a_recording_of_d257f98_opens_with_the_same_values():
    assert_same(read(Path(__file__).with_name("recording-d257f98.yaml")), VALUES)


def test_a_new_recording_opens_with_the_same_values(tmp_path):
    write(tmp_path / "r.yaml", VALUES)
    assert_same(read(tmp_path / "r.yaml"), VALUES)


def test_texts_of_any_length_come_back_whole(tmp_path):
    random = Random(0)
    texts = [" ".join(random.choices(TEXTS, k=random.randint(2, 12))) for _ in range(300)]
    values = {"texts": texts, "keys": dict.fromkeys(texts, 1)}
    write(tmp_path / "r.yaml", values)
    assert_same(read(tmp_path / "r.yaml"), values)
