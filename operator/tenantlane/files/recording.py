"""Read and write triage samples: the output of `--save`, or the API server's raw `dump_requests` response."""

import io
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from tenantlane.errors import ToolError
from tenantlane.files.recording_format import SamplesV1, SamplesV2, decode_recording, encode_recording
from tenantlane.sampling.debug_endpoints import parse_dump
from tenantlane.sampling.recording import Recording
from tenantlane.sampling.samples import SampleWindow

MAX_FILE_BYTES = 256 * 1024 * 1024
_SAMPLES_ADAPTER: TypeAdapter[SamplesV2 | SamplesV1] = TypeAdapter(
    Annotated[SamplesV2 | SamplesV1, Field(discriminator="format")]
)


def save_samples(path: str, recording: Recording) -> None:
    Path(path).write_text(encode_recording(recording, datetime.now(UTC)).model_dump_json(), "utf-8")


def load_samples(path: str) -> Recording:
    with Path(path).open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ToolError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "replace").read()
    try:
        if not text.lstrip().startswith("{"):
            return Recording([SampleWindow(path, dumps=[parse_dump(text)])])
        return decode_recording(_SAMPLES_ADAPTER.validate_json(text))
    except ValidationError as error:
        raise ToolError(f"{path} is not a valid `triage --save` file: {error.errors()[0]['msg']}") from error
    except ValueError as error:
        raise ToolError(f"{path} is neither a `triage --save` file nor dump_requests output: {error}") from error
