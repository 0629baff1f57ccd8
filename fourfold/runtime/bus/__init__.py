"""Delivering messages."""
