def prepare(model):
    pass


warm_up = prepare


def predict(rgb, field, model, earlier):
    return (rgb[..., 1] > 255 * model.manifest.threshold) & ~earlier["vessels"].mask


def from_mask(mask, field):
    return mask


def planes(mask):
    return {"bright": mask}


def describe(mask):
    return {"bright_px": int(mask.sum())}
