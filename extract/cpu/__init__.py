"""The CPU as a target: its schedules, features, profile and cost models. All is private."""
