"""Classify a user's table, and report on a user's prompt."""

from calibkit.own_data.job import TableJob

__all__ = ["TableJob"]
