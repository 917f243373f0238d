"""The parts of compare_proxies.py."""
