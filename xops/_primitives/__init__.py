"""Primitives: functions that only move or count data, shared by all families of ops."""
