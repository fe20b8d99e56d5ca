from harness import progress


def test_the_time_left_is_estimated_before_a_batch_ends(project, monkeypatch, capsys):
    monkeypatch.setattr(progress, "LOG_SECONDS", 0)
    project.run(methods={"baseline": {}}, generation={"max_new_tokens": 20})
    lines = [line for line in capsys.readouterr().err.splitlines() if "Generating" in line and "left" in line]
    assert len(lines) >= 3 * 20
    assert lines[0].startswith("Generating: 0/3, about") and lines[-1].startswith("Generating: 3/3, about")


def test_a_message_can_neither_drive_nor_reverse_the_terminal(capsys):
    progress.say("a\x1b[2J\u202eb\nc")
    assert capsys.readouterr().err == "a\\x1b[2J\\u202eb\nc\n"
