from tests import test_docs


def test_the_page_runs_and_prints_what_it_says(tmp_path, monkeypatch, capsys):
    test_docs.test_page("docs/surrogates.md", tmp_path, monkeypatch, capsys)
