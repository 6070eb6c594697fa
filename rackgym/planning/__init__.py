"""Finding the least demanding value of an option that meets a user's targets."""

PLAN_FILE = "plan.json"
FORMAT_VERSION = 1
