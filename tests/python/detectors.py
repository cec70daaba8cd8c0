"""torchvision's detectors with seeded weights that detect objects, and a measure of how detections agree."""

import dataclasses

import torch
import torch.nn.functional as F
from torch import nn
from torchvision import ops
from torchvision.models import detection
from torchvision.models.detection import anchor_utils, faster_rcnn, fcos, keypoint_rcnn, mask_rcnn, retinanet, ssd

CLASSES = 4
WIDTH = 8


def scene(seed, height=48, width=64, objects=12):
    """Returns an image of randomly coloured rectangles on a smooth background."""
    generator = torch.Generator().manual_seed(seed)
    image = F.interpolate(torch.rand(1, 3, 4, 4, generator=generator), (height, width), mode="bilinear")[0]
    for numbers in torch.rand(objects, 7, generator=generator):
        top, left, rows, columns = (numbers[:4] * torch.tensor([height, width, height / 2, width / 2])).long()
        image[:, top : top + rows + 2, left : left + columns + 2] = numbers[4:, None, None]
    return image * 0.95 + torch.rand(image.shape, generator=generator) * 0.05


class Pyramid(nn.Module):
    out_channels = WIDTH

    def __init__(self):
        super().__init__()
        self.fine = nn.Sequential(nn.Conv2d(3, WIDTH, 8, 8), nn.ReLU())
        self.coarse = nn.Sequential(nn.Conv2d(WIDTH, WIDTH, 3, 2, 1), nn.ReLU())

    def forward(self, x):
        fine = self.fine(x)
        return {"0": fine, "1": self.coarse(fine)}


def _shallow(head):
    for part in head.children():
        part.conv = part.conv[: len(part.conv) // 4]
    return head


def _tiny(kind):
    sizes = {"min_size": 60, "max_size": 96}
    anchors = anchor_utils.AnchorGenerator(((12,), (32,)), ((0.5, 2.0),) * 2)
    if kind == "ssd":
        boxes = anchor_utils.DefaultBoxGenerator([[2], [2]], min_ratio=0.2, max_ratio=0.5)
        head = ssd.SSDHead([WIDTH] * 2, boxes.num_anchors_per_location(), CLASSES)
        return ssd.SSD(Pyramid(), boxes, (64, 64), CLASSES, head=head, score_thresh=0.3, topk_candidates=20)
    if kind == "retinanet":
        head = _shallow(retinanet.RetinaNetHead(WIDTH, 2, CLASSES))
        options = {"head": head, "score_thresh": 0.3, "topk_candidates": 30, **sizes}
        return detection.RetinaNet(Pyramid(), CLASSES, anchor_generator=anchors, **options)
    if kind == "fcos":
        anchors = anchor_utils.AnchorGenerator(((8,), (16,)), ((1.0,),) * 2)
        head = fcos.FCOSHead(WIDTH, 1, CLASSES, num_convs=0)
        return detection.FCOS(Pyramid(), CLASSES, anchor_generator=anchors, head=head, score_thresh=0.4, **sizes)

    def pool(size):
        return ops.MultiScaleRoIAlign(["0", "1"], size, 2, canonical_scale=24)

    options = {
        "rpn_anchor_generator": anchors,
        "rpn_pre_nms_top_n_test": 40,
        "rpn_post_nms_top_n_test": 32,
        "rpn_score_thresh": 0.3,
        "box_roi_pool": pool(3),
        "box_head": faster_rcnn.TwoMLPHead(WIDTH * 9, 32),
        "box_predictor": faster_rcnn.FastRCNNPredictor(32, CLASSES),
        "box_score_thresh": 0.2,
        "box_detections_per_img": 10,
        **sizes,
    }
    if kind == "mask_rcnn":
        head = mask_rcnn.MaskRCNNHeads(WIDTH, [WIDTH], 1, nn.BatchNorm2d)
        predictor = mask_rcnn.MaskRCNNPredictor(WIDTH, WIDTH, CLASSES)
        return detection.MaskRCNN(Pyramid(), mask_roi_pool=pool(4), mask_head=head, mask_predictor=predictor, **options)
    if kind == "keypoint_rcnn":
        options["keypoint_head"] = keypoint_rcnn.KeypointRCNNHeads(WIDTH, [WIDTH])
        options["keypoint_predictor"] = keypoint_rcnn.KeypointRCNNPredictor(WIDTH, 3)
        return detection.KeypointRCNN(Pyramid(), keypoint_roi_pool=pool(4), **options)
    return detection.FasterRCNN(Pyramid(), **options)


def _deviation_for(name):
    """Returns the standard deviation for a layer's output. A MobileNet needs over 1, as hard swish shrinks values."""
    if any(word in name for word in ("cls_logits", "cls_score", "classification_head.module_list")):
        return 1.5 if not name.endswith(".0.0") else 1
    if any(word in name for word in ("bbox_reg", "bbox_pred", "regression_head.module_list", ".fc2")):
        return 0.3
    return 4 if name.startswith(("backbone.body", "backbone.features")) else 1


def _set_bias(model, name, bias):
    """Sets biases so that no class reaches its threshold on an image of the mean colour."""
    bias.zero_()
    if "cls_logits" in name:
        bias.fill_(-1.5 if len(bias) < 32 else -7)
    elif "cls_score" in name:
        bias[0] = 1.5 if len(bias) < 32 else 4
    elif "classification_head.module_list" in name:
        classes = model.head.classification_head.num_columns
        bias[::classes] = 1.5 if classes < 32 else 8
    elif "bbox_reg" in name and isinstance(model, detection.FCOS):
        bias.fill_(1)


@torch.no_grad()
def _give_scales(model, image):
    """Scales each layer's output to a trained layer's size, since default weights give every box the same score."""
    names = {own: name for name, own in model.named_modules() if isinstance(own, nn.Conv2d | nn.Linear)}

    def rescale(layer, inputs):
        # A head that serves several levels keeps the scale of the first.
        hooks.pop(layer).remove()
        if layer.bias is not None:
            layer.bias.zero_()
        if (deviation := layer.forward(*inputs).std()) > 0:
            layer.weight *= _deviation_for(names[layer]) / deviation
        if layer.bias is not None:
            _set_bias(model, names[layer], layer.bias)

    hooks = {layer: layer.register_forward_pre_hook(rescale) for layer in names}
    model([image])
    assert not hooks
    return model


def tiny(kind):
    torch.manual_seed(1)
    return _give_scales(_tiny(kind).eval(), scene(0))


def stock(name, image, **options):
    torch.manual_seed(0)
    model = detection.__dict__[name](weights=None, weights_backbone=None, **options).eval()
    # A trained residual branch adds little, and at full strength a deep stack of them magnifies every error.
    for key, parameter in model.named_parameters():
        if key.endswith("bn3.weight"):
            nn.init.constant_(parameter, 0.2)
    return _give_scales(model, image)


def blank(model, like):
    return torch.tensor(model.transform.image_mean)[:, None, None].expand_as(like).contiguous()


@dataclasses.dataclass
class Agreement:
    """Detections pair up if they have one label and an intersection over union of 0.9."""

    share: float  # The fraction of both sides' detections that have a partner.
    pixels: float  # The mean distance between partners' edges.
    score: float  # The mean difference between partners' scores.


@torch.no_grad()
def agreement(expected, actual):
    """Compares two lists of detection results, each with one dict per image."""
    paired, count, distances, differences = 0, 0, [torch.zeros(0)], [torch.zeros(0)]
    for want, got in zip(expected, actual, strict=True):
        count += len(want["boxes"]) + len(got["boxes"])
        if len(want["boxes"]) and len(got["boxes"]):
            # A margin gives an area to the boxes that clipping has flattened.
            margin = torch.tensor([-0.5, -0.5, 0.5, 0.5])
            overlaps = ops.box_iou(want["boxes"] + margin, got["boxes"] + margin)
            overlaps *= want["labels"][:, None] == got["labels"]
            best, partners = overlaps.max(1)
            found = best >= 0.9
            paired += int(found.sum() + (overlaps.amax(0) >= 0.9).sum())
            distances.append((want["boxes"] - got["boxes"][partners])[found].abs().flatten())
            differences.append((want["scores"] - got["scores"][partners])[found].abs())
    means = (float(torch.cat(errors).mean().nan_to_num()) for errors in (distances, differences))
    return Agreement(paired / count if count else 1.0, *means)
