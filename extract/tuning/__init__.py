"""Measurements, the fitting of profiles to them, and rival plans to time. All is private."""
