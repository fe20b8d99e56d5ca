"""Judges rate an answer's concept, instruction and fluency as 0, 1 or 2."""

from harness.judges.judge import Judge, JudgeSettings, Writer, judge_kind
from harness.judges.loading import load_judge, load_writer

__all__ = ["Judge", "JudgeSettings", "Writer", "judge_kind", "load_judge", "load_writer"]
