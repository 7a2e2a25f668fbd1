"""JSON Schemas, made from the same classes that read files and write messages."""

from typing import Any

import msgspec
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import SchemaSerializer, core_schema

from streamhmm.config.service import Config
from streamhmm.model.anomaly import AnomalyAlarm
from streamhmm.model.emissions import FAMILIES
from streamhmm.model.file import ModelFile
from streamhmm.protocol import results


class _ForToml(GenerateJsonSchema):
    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        """TOML has no null: a key is left out instead."""
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        """A default is shown as it would be written, so a duration has its unit."""
        found = self.generate_inner(schema["schema"])
        if (default := schema.get("default")) is None:
            return found
        written = SchemaSerializer(schema["schema"]).to_python(default, mode="json")
        return found | {"default": written}

    def normalize_name(self, name: str) -> str:
        """A model's `[anomaly]` is published under its key, whatever its class is called."""
        return "Anomaly" if name == AnomalyAlarm.__name__ else super().normalize_name(name)

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def json_schema(kind: str) -> dict[str, Any]:
    if kind == "config":
        schema = Config.model_json_schema(schema_generator=_ForToml)
    elif kind == "model":
        schema = _model_schema()
    else:
        schema = msgspec.json.schema(getattr(results, kind.capitalize()))
    return {"$schema": GenerateJsonSchema.schema_dialect, **schema, "title": f"streamhmm {kind}"}


def _model_schema() -> dict[str, Any]:
    schema = ModelFile.model_json_schema(schema_generator=_ForToml)
    schema["properties"]["emissions"]["additionalProperties"] = {
        "type": "object",
        "required": ["family"],
        "properties": {"family": {"enum": list(FAMILIES)}},
        # Unlike a plain choice, this lets an editor say what is wrong with the family at hand.
        "allOf": [
            {
                "if": {"properties": {"family": {"const": name}}, "required": ["family"]},
                "then": family.table_type.model_json_schema(schema_generator=_ForToml)
                | {"title": name},
            }
            for name, family in FAMILIES.items()
        ],
    }
    schema["oneOf"] = [{"required": [key]} for key in ("transitions", "rates", "mean_dwell")]
    return schema
