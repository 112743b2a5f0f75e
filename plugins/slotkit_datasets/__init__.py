"""Data sets, as their publishers ship them or generated on demand."""

import slotkit


@slotkit.hookimpl
def slotkit_register(registry: slotkit.Registry) -> None:
    for name, target, summary in (
        ("voc", "voc:VOC", "Pascal VOC 2012"),
        ("coco", "coco:COCO", "COCO 2017"),
        ("folder", "folder:Folder", "Any folder of images, with or without masks"),
        ("torch", "torch_items:TorchItems", "A torch Dataset, given to slotkit.train"),
        ("sprites", "sprites:Sprites", "Generated coloured shapes"),
        ("points", "clouds:Clouds", "Generated point clouds"),
        ("pentomino", "pentomino:Pentomino", "Generated shapes of five squares"),
        ("dsprites", "dsprites:DSprites", "dSprites"),
        ("shapes3d", "shapes3d:Shapes3D", "3DShapes"),
        ("clevr", "multi_object:CLEVR", "CLEVR with masks"),
        ("objects_room", "multi_object:ObjectsRoom", "ObjectsRoom"),
        ("multi_dsprites", "multi_object:MultiDSprites", "Multi-dSprites"),
        ("tetrominoes", "multi_object:Tetrominoes", "Tetrominoes"),
        ("videos", "videos:Videos", "Any folder of videos, or of folders of frames"),
        ("moving_sprites", "moving_sprites:MovingSprites", "Generated shapes that hide each other"),
        ("davis", "davis:DAVIS", "DAVIS 2016 and 2017"),
        ("movi", "movi:MOVi", "MOVi, from A to F"),
        ("ytvis", "ytvis:YouTubeVIS", "YouTube-VIS 2019 and 2021"),
    ):
        registry.add("dataset", name, f"slotkit_datasets.{target}", summary)
