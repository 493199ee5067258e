"""Files from the Hugging Face Hub, with no network access for a cached file."""

import logging
import os
import threading
from concurrent.futures import Future
from pathlib import Path

__all__ = ["download_hub_file"]

_ENDPOINT_TIMEOUT_SECONDS = 20
_MAX_REQUEST_TIMEOUT_SECONDS = 3600  # `poll` overflows on the huge values that some environments use for "no timeout".


def download_hub_file(repo_id: str, filename: str) -> Path:
    """Return the path of ``filename`` of the model ``repo_id`` in the Hub's cache, downloading it if it is missing.

    Raises:
        Exception: Whatever the Hub's client or its HTTP library raises, or ``TimeoutError``.
    """
    # Both are read on import. Xet is a second client, with its own hosts and proxy handling.
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_XET", "1")
    import huggingface_hub
    from huggingface_hub import constants

    cached_path = huggingface_hub.try_to_load_from_cache(repo_id, filename)
    if isinstance(cached_path, str):
        return Path(cached_path)
    logging.getLogger("httpx2").setLevel(logging.WARNING)  # Paddle's logging set-up would list each request.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_REQUEST_TIMEOUT_SECONDS)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, _MAX_REQUEST_TIMEOUT_SECONDS)
    for name, value in os.environ.items():
        if name.lower().endswith("_proxy") and value.startswith("socks://"):  # GNOME's scheme, which httpx rejects.
            os.environ[name] = value.replace("socks://", "socks5://", 1)
    _check_endpoint_responds(constants.ENDPOINT)
    return Path(huggingface_hub.hf_hub_download(repo_id, filename))


def _check_endpoint_responds(endpoint: str) -> None:
    """Raise unless ``endpoint`` sends a response, of any status. The client itself would retry for over six minutes.

    The request runs in a thread because a socket's timeout applies to each address of the host, and not to DNS.
    """
    from huggingface_hub import get_session

    response: Future[object] = Future()

    def send_request() -> None:
        try:
            response.set_result(get_session().head(endpoint, follow_redirects=False))
        except Exception as error:
            response.set_exception(error)

    threading.Thread(target=send_request, daemon=True).start()
    try:
        response.result(_ENDPOINT_TIMEOUT_SECONDS)
    except TimeoutError:
        raise TimeoutError(f"{endpoint} did not respond within {_ENDPOINT_TIMEOUT_SECONDS} s") from None
