from numfuse.datasets.files import File
class Csv(File): pass
