"use strict";

const command = document.getElementById("command");
const saveButton = document.getElementById("save-marks");
let marksWereSaved = false;

function shellQuoted(word) {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`;
}

function showCommand() {
  const words = [command.dataset.start];
  for (const flag of ["remove", "groups"]) {
    const ticked = document.querySelectorAll(`input[name=${flag}]:checked`);
    const values = Array.from(ticked, (box) => box.value);
    if (values.length) words.push(shellQuoted(`--${flag}=${values.join(",")}`));
  }
  if (marksWereSaved) words.push("--examples=marks.csv");
  command.textContent = words.join(" ");
}

function markedImages() {
  const images = new Map();
  for (const mark of document.querySelectorAll("select.mark")) {
    const { path, label, cue } = mark.dataset;
    if (!mark.value) continue;
    if (!images.has(path)) images.set(path, { path, label, cues: {} });
    images.get(path).cues[cue] = mark.value;
  }
  return Array.from(images.values());
}

function manifest(images) {
  const cues = Array.from(new Set(images.flatMap((image) => Object.keys(image.cues))));
  const rows = images.map((image) => [
    image.path,
    image.label,
    ...cues.map((cue) => image.cues[cue] ?? ""),
  ]);
  const quoted = (cell) => `"${cell.replaceAll('"', '""')}"`;
  return [["path", "label", ...cues], ...rows].map((row) => `${row.map(quoted)}\n`).join("");
}

function showMarks() {
  const count = markedImages().length;
  saveButton.disabled = count === 0;
  document.getElementById("mark-count").textContent = `Images marked: ${count}`;
}

function saveMarks() {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([manifest(markedImages())], { type: "text/csv" }));
  link.download = "marks.csv";
  link.click();
  marksWereSaved = true;
  showCommand();
}

if (command) {
  document.addEventListener("change", showCommand);
  showCommand();
}
if (saveButton) {
  document.addEventListener("change", showMarks);
  saveButton.addEventListener("click", saveMarks);
  showMarks();
}
