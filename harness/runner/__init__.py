"""The flow of a run: plan, fit, tune, generate, score."""
