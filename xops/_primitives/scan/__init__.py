"""Scan: finding NaN and infinity."""
