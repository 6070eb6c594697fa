"""What a policy does, and the shortest linear rule that does as much: `rackgym explain`."""

FORMAT_VERSION = 1
EXPLANATION_FILE = "explanation.json"
