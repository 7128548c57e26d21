"""Reading the settings file."""

from pathlib import Path

from pydantic import ValidationError

from clusters.errors import ClusterError
from machines.values import problems
from nodemend.migrate.documents import BadInput, read_documents
from workflows.settings import Settings


def load(path: Path | None) -> Settings:
    try:
        documents = [document for document in (read_documents(path) if path else ()) if document is not None]
        if len(documents) > 1:
            raise BadInput("holds more than one document")
        return Settings.model_validate(documents[0] if documents else {}, by_name=False)
    except (BadInput, ValidationError) as error:
        raise ClusterError(f"{path}: {problems(error) if isinstance(error, ValidationError) else error}") from None
