"""Fits a run to the machine by choosing its devices, actors and threads, and checking its memory."""
