"""The viewer: pages that are rendered here, and a small script that loads their slow parts."""
