"""Applying a function to whole lanes, wherever their values lie."""
