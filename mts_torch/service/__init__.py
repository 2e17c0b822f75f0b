"""`mts serve`: soft sensors on a fixed period, between a plant's tags, its lab and its control system.

All times in this package are int64 nanoseconds in UTC.
"""
