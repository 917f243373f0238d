"""The parts of stage_incidents.py."""
