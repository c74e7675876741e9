"""How a database of a schema is laid out as the tensors of PyTorch Geometric."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ._errors import DhncheckError
from ._files import File
from ._schema import Relation, Schema

EdgeType = tuple[str, str, str]

#: The prefix that PyTorch Geometric's `ToUndirected` gives a reversed edge type.
REVERSED_PREFIX = "rev_"


@dataclass(frozen=True)
class NodeSet:
    """The rows of one `x`."""

    #: `None` for all values, as in `Data`.
    entity: str | None
    #: The unary relations and features that are its columns. With none, there is one column of ones.
    inputs: tuple[str, ...]


@dataclass(frozen=True)
class EdgeSet:
    """The columns of one `edge_index`."""

    relation: Relation
    #: Whether the source of an edge is the second column of the relation.
    reversed: bool
    source: NodeSet
    target: NodeSet

    def reverse_direction(self) -> "EdgeSet":
        return EdgeSet(self.relation, not self.reversed, self.target, self.source)


class Layout:
    """The node types, edge types and columns of `x` for a schema. `Encoding` documents the arguments."""

    def __init__(
        self,
        schema: File,
        *,
        x: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
        edges: str | Mapping[EdgeType, str] | None = None,
        nodes: Mapping[str, str] | None = None,
    ) -> None:
        self.schema = Schema.read_file(schema)
        is_mapping = [
            isinstance(part, Mapping) for part in (x, edges, nodes) if part is not None
        ]
        if len(set(is_mapping)) > 1:
            raise DhncheckError(
                "`x`, `edges` and `nodes` must be either all dictionaries, for HeteroData, or all non-dictionaries"
            )
        entity_count = len(self.schema.entities)
        is_heterogeneous_by_default = entity_count > 1 or (
            entity_count == 1 and len(self.schema.get_relations_of_arity(2)) > 1
        )
        self.heterogeneous = (
            is_mapping[0] if is_mapping else is_heterogeneous_by_default
        )
        #: By node type and edge type. For `Data` there is at most one of each, under `None`.
        self.nodes: dict[Any, NodeSet] = {}
        self.edges: dict[Any, EdgeSet] = {}
        if self.heterogeneous:
            self._init_node_types(x if isinstance(x, Mapping) else {}, nodes or {})
            self._init_edge_types(edges if isinstance(edges, Mapping) else None)
        else:
            self._init_homogeneous(
                None if isinstance(x, Mapping) else x,
                edges if isinstance(edges, str) else None,
            )

    def get_input_width(self, name: str) -> int:
        """Returns the number of columns of `x` for the unary relation or feature `name`."""
        return self.schema.features[name].width if name in self.schema.features else 1

    def _init_homogeneous(self, x: Sequence[str] | None, edges: str | None) -> None:
        all_nodes = self.nodes[None] = self._build_node_set(None, x)
        names = (
            [relation.name for relation in self.schema.get_relations_of_arity(2)]
            if edges is None
            else [edges]
        )
        if len(names) > 1:
            raise DhncheckError(
                f"set `edges` to the relation that is `edge_index`: {' or '.join(names)}"
            )
        for name in names:
            self.edges[None] = EdgeSet(
                *self._resolve_relation(name), all_nodes, all_nodes
            )

    def _init_node_types(
        self, x: Mapping[str, Sequence[str]], nodes: Mapping[str, str]
    ) -> None:
        entities = self.schema.entities
        if not entities:
            raise DhncheckError(
                f"HeteroData needs entities, and {self.schema.path.name} declares none"
            )
        if len(set(nodes.values())) < len(nodes) or not set(nodes.values()) <= set(
            entities
        ):
            raise DhncheckError(
                f"`nodes` must map each node type to a different entity of {', '.join(entities)}; found {dict(nodes)}"
            )
        types = {entity: name for name, entity in nodes.items()}
        for entity in entities:
            name = types.get(entity, entity)
            self.nodes[name] = self._build_node_set(entity, x.get(name))
        for name in x:
            self._get_node_set(name)

    def _init_edge_types(self, edges: Mapping[EdgeType, str] | None) -> None:
        if edges is None:
            types = {nodes.entity: name for name, nodes in self.nodes.items()}
            edges = {}
            for relation in self.schema.get_relations_of_arity(2):
                if None in relation.columns and len(types) > 1:
                    raise DhncheckError(
                        f"each column of `{relation.name}` needs an entity type for the relation to be an edge type"
                    )
                source, target = (
                    types[entity or self.schema.entities[0]]
                    for entity in relation.columns
                )
                edges[source, relation.name, target] = relation.name
                if not relation.symmetric:
                    edges[target, REVERSED_PREFIX + relation.name, source] = (
                        REVERSED_PREFIX + relation.name
                    )
        for edge_type, name in edges.items():
            edge_set = EdgeSet(
                *self._resolve_relation(name),
                self._get_node_set(edge_type[0]),
                self._get_node_set(edge_type[-1]),
            )
            columns = edge_set.relation.columns[:: -1 if edge_set.reversed else 1]
            if len(self.nodes) > 1 and columns != [
                edge_set.source.entity,
                edge_set.target.entity,
            ]:
                raise DhncheckError(
                    f"`{name}` goes from {columns[0]} to {columns[1]}, which does not match the edge type {edge_type}"
                )
            self.edges[edge_type] = edge_set

    def _get_node_set(self, name: str) -> NodeSet:
        if name not in self.nodes:
            raise DhncheckError(
                f"`{name}` is none of the node types {', '.join(self.nodes)}; map it with `nodes`"
            )
        return self.nodes[name]

    def _build_node_set(
        self, entity: str | None, inputs: Sequence[str] | None
    ) -> NodeSet:
        schema = self.schema
        entity_by_input = {
            relation.name: relation.columns[0]
            for relation in schema.get_relations_of_arity(1)
        }
        entity_by_input |= {
            feature.name: feature.entity for feature in schema.features.values()
        }
        allowed_inputs = [
            name
            for name, input_entity in entity_by_input.items()
            if entity is None or input_entity in (None, entity)
        ]
        if inputs is None:
            return NodeSet(entity, tuple(allowed_inputs))
        allowed_inputs += [] if entity else schema.entities
        inputs = (inputs,) if isinstance(inputs, str) else tuple(inputs)
        for name in inputs:
            if name not in allowed_inputs:
                raise DhncheckError(
                    f"`{name}` cannot be a column of `x`; these can: {', '.join(allowed_inputs)}"
                )
        return NodeSet(entity, inputs)

    def _resolve_relation(self, name: str) -> tuple[Relation, bool]:
        binary_relations = {
            relation.name: relation
            for relation in self.schema.get_relations_of_arity(2)
        }
        relation_name = (
            name if name in binary_relations else name.removeprefix(REVERSED_PREFIX)
        )
        if relation_name not in binary_relations:
            raise DhncheckError(
                f"`{name}` is none of the binary relations: {', '.join(binary_relations)}"
            )
        return binary_relations[relation_name], relation_name != name
