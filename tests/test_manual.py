import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
FIRST_PAGES = "README.md", "tutorial.md"


def examples(name):
    return re.findall(r"```python\n(.*?)```", PAGES[name].read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in FIRST_PAGES else pytest.mark.slow)
        for name in filter(examples, PAGES)
    ],
)
def test_examples_run_and_their_assertions_hold(name, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    if name == "tutorial.md":
        shutil.copytree(request.getfixturevalue("course"), "data", copy_function=shutil.copyfile)
        Path("data").chmod(0o755)
        for source in request.getfixturevalue("surveys").glob("boss*"):
            Path("data", source.name).symlink_to(source)
    exec(compile("\n".join(examples(name)), name, "exec"), {})


def test_links_lead_somewhere():
    for path in PAGES.values():
        for target, anchor in re.findall(r"\]\(([\w./]+)#?([\w-]*)\)", path.read_text("utf-8")):
            assert (path.parent / target).exists(), (path.name, target)
            if anchor:
                text = (path.parent / target).read_text("utf-8").lower().replace("`", "")
                assert f"# {anchor.replace('-', ' ')}\n" in text, (path.name, anchor)
