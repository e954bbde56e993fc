"""Whole models on real data, written for PyG in the usual way, with no thought of rowfold."""

from collections.abc import Callable
from pathlib import Path

from real_models import links, molecules, nodes, shapes, typed
from real_models.workload import Workload

# Each is given the folder of data.
MODELS: dict[str, Callable[[Path], Workload]] = {
    "Two-layer GCN, Cora": nodes.planetoid_gcn,
    "Residual GCN, 5 x 128, tolokers": nodes.residual_gcn,
    "Residual GAT, 3 x 512, minesweeper": nodes.residual_gat,
    "GCN with dropped edges, tolokers": nodes.drop_edge_gcn,
    "Sampled SAGE, 3 x 256, github": nodes.sampled_sage,
    "LightGCN, gowalla": links.lightgcn,
    "Link prediction, amazon_photo": links.link_prediction,
    "GAE, amazon_photo": links.autoencoder,
    "to_hetero SAGE, dblp": typed.hetero_sage,
    "Heterogeneous links, MovieLens": links.ratings,
    "RGCN, 5 blocks, fb15k_237": typed.rgcn_blocks,
    "RGCN, 30 bases, fb15k_237": typed.rgcn_bases,
    "GPS, lipophilicity": molecules.gps,
    "AttentiveFP, esol": molecules.attentive_fp,
    "OGB's GIN, lipophilicity": molecules.ogb_gin,
    "OGB's GCN, lipophilicity": molecules.ogb_gcn,
    "SchNet with forces, qm7": molecules.schnet,
    "HAN, acm": typed.han,
    "HGT, dblp": typed.hgt,
    "CompGCN, fb15k_237": typed.compgcn,
    "DGCNN, modelnet10": shapes.dgcnn,
    "PointNet++, modelnet10": shapes.pointnet,
    "MeshGraphNets, naca0012": shapes.mesh_graph_net,
}
