import os


def isolate():
    # No test may reach AWS: every client, here or in a child process, gets dummy credentials and an
    # endpoint on loopback. A test that needs an emulator passes that one's address instead.
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(
        AWS_ACCESS_KEY_ID="testing",
        AWS_SECRET_ACCESS_KEY="testing",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_ENDPOINT_URL="http://127.0.0.1:9",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    )

    # Hundreds of child processes would each compile the package again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
