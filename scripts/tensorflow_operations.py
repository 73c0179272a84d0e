"""Prints docs/tensorflow-operations.md from the registry of operations."""

from camshaft import tf

if __name__ == "__main__":
    families = tf.operation_families()
    print("# TensorFlow operations\n")
    print(f"These {sum(map(len, families.values()))} operations run on the CPU and on a GPU.")
    print("[TensorFlow models](tensorflow.md#limits) lists where they differ from TensorFlow's.")
    print("`scripts/tensorflow_operations.py` writes this page.\n")
    print("| Family | Operations |\n|---|---|")
    for family, names in families.items():
        print(f"| {family} | {', '.join(names)} |")
