"""Where values stand in the order of their lanes: the best of them, their ranks, their shares."""
