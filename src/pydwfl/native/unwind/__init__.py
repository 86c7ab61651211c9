"""The stepping loop, with its sites, rules and address spaces.

A *site* is a distinct code address that walks have met. A *rule* says how to step from a site to its caller.
"""
