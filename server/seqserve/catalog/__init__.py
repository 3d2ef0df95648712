"""Entities and their names: tables, the index of one, and Bootleg's database."""
