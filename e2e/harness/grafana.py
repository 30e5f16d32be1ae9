"""Holds dashboards to `@grafana/schema`. That package is TypeScript types, so the compiler is the validator."""

import json
import os
import subprocess
from pathlib import Path

from .experiments import Json
from .programs import NODE, NODE_MODULES

PANELS = {"stat": "Stat", "table": "Table", "timeseries": "TimeSeries"}
TYPES = """
import type { AnnotationQuery, Dashboard, DataQuery, Panel, RowPanel } from "@grafana/schema";

// As JSON has it: an enum is its value. Grafana fills in a default for whatever is left out.
type Json<T> = T extends string ? `${T}` : T extends (infer Item)[] ? Json<Item>[]
  : T extends object ? { [Key in keyof T]?: Json<T[Key]> } : T;
// The package leaves a query's own fields to its data source.
type OfPrometheus = { expr: string; legendFormat: string; instant: boolean; range: boolean; format: string };
type Marks = { expr: string; step: string; titleFormat: string; tagKeys: string; useValueForTime: boolean };
type Drawn<Options, Custom> = Json<
  Omit<Panel, "options" | "targets" | "fieldConfig"> & {
    options: Options;
    targets: (DataQuery & OfPrometheus)[];
    fieldConfig: Omit<NonNullable<Panel["fieldConfig"]>, "defaults"> & {
      defaults: Omit<NonNullable<Panel["fieldConfig"]>["defaults"], "custom"> & { custom: Custom };
    };
  }
>;
type Board = Json<Omit<Dashboard, "annotations"> & { annotations: { list: (AnnotationQuery & Marks)[] } }>;
type RowKind = Json<RowPanel>;
"""


def schema_errors(boards: list[Json], directory: Path) -> str:
    """Empty if there are none."""
    lines = [TYPES]
    for kind, name in PANELS.items():
        module = f"@grafana/schema/dist/esm/raw/composable/{kind}/panelcfg/x/{name}PanelCfg_types.gen"
        custom = "Record<string, never>" if kind == "stat" else f"{name}.FieldConfig"
        lines += [f'import type * as {name} from "{module}";', f"type {name}Kind = Drawn<{name}.Options, {custom}>;"]
    for board in boards:
        lines.append(f"({json.dumps(board | {'panels': []}, indent=1)}) satisfies Board;")
        for panel in board["panels"]:
            lines.append(f"({json.dumps(panel, indent=1)}) satisfies {PANELS.get(panel['type'], 'Row')}Kind;")
    (directory / "boards.ts").write_text("\n".join(lines))
    (directory / "node_modules").symlink_to(NODE_MODULES)
    flags = ["--noEmit", "--strict", "--skipLibCheck", "--module", "preserve", "boards.ts"]
    environment = os.environ | {"PATH": f"{NODE.parent}{os.pathsep}{os.environ['PATH']}"}
    command = [str(NODE_MODULES / ".bin/tsc"), *flags]
    done = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    return f"{done.stdout}{done.stderr}exit status {done.returncode}" if done.returncode else ""
