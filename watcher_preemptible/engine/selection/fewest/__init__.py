"""The search for the smallest set of victims. Every limit in it is on work, so that it replays."""
