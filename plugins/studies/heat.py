import numpy as np
import pandas as pd
import plotly.graph_objects as go


def heat_map(frame: pd.DataFrame, across: str, down: str, value: str, pattern: str, log: bool = False) -> go.Figure:
    cells = frame.reindex(columns=[across, down, value]).pivot_table(value, down, across, sort=False)
    values = cells.to_numpy(float)
    texts = [["" if np.isnan(cell) else format(cell, pattern) for cell in row] for row in values]
    look = {"texttemplate": "%{text}", "colorscale": "Blues", "showscale": False, "hoverinfo": "skip"}
    shades = np.log(values.clip(min=1e-9)) if log else values
    chart = go.Figure(go.Heatmap(z=shades, x=cells.columns, y=cells.index, text=texts, **look))
    chart.update_xaxes(title=across.capitalize(), type="category")
    return chart.update_yaxes(title=down.capitalize(), type="category").update_layout(height=320)
