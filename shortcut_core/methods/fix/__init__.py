"""The method `fix`: audits, has each Repair propose candidates, and keeps the Judge's choice."""
