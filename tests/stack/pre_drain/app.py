"""A user's pre-drain function, which does as the test's server does: answers, fails or hangs."""

import json
import os
from urllib.request import urlopen


def handler(event, context):
    urlopen(os.environ["URL"], json.dumps(event).encode()).close()
