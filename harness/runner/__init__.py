"""Crosses variants with tasks. `run.py` holds the flow: plan, fit, tune, ask, score."""
