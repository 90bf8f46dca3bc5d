"""The GPU as a target: its schedules, features, profiles and cost models. All is private."""
