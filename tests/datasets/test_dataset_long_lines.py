"""Text files whose lines outgrow the memory that the lenient reader starts with."""

import numfuse as nf


def test_long_lines_among_comments(tmp_path):
    (tmp_path / "a.csv").write_text("x,note\n1,a\n# off\n" + f"2,{'a' * 20_000}\n" * 2000 + "0.5,b\n")
    assert nf.prepare(tmp_path / "a.csv")["x"].tolist() == [1, *[2] * 2000, 0.5]
