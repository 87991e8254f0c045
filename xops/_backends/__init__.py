"""What each engine needs in order to run an op. Nothing here knows any op."""
