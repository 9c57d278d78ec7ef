import pytest

from jaxml import cli


@pytest.fixture
def jaxml(capsys, tmp_path, monkeypatch):
    """Run the command in an empty folder. `fails` is a part of its one line of complaint."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, fails=None):
        status = cli.run(list(map(str, arguments)))
        output, complaint = capsys.readouterr()
        assert (status != 0) == (fails is not None), complaint
        if fails is not None:
            assert fails in complaint
            assert len(complaint.strip().splitlines()) == 1
        assert not list(tmp_path.rglob(".jaxml-*"))
        return output + complaint

    return run
