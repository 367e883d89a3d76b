"""Profiles a whole process, and saves the profile however the process ends."""
