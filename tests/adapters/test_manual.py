"""The manual's page on frameworks, whose examples need the frameworks themselves."""

import pytest

from tests.adapters.story import marks
from tests.manual import ROOT, pages_with_examples, run_examples

pytestmark = marks


def test_the_examples_give_what_they_say(tmp_path, monkeypatch):
    pytest.importorskip("pydantic_ai")
    page = ROOT / "docs/frameworks.md"
    assert page in pages_with_examples()
    run_examples(page, tmp_path, monkeypatch)
