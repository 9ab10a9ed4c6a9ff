"use strict";
const form = document.querySelector("form");
const statusLine = document.getElementById("status");
const refusal = document.getElementById("refusal");
const results = document.getElementById("results");
const token = new URLSearchParams(location.search).get("token");
const { file: fileInput, events: eventsInput, visits: visitsInput } = form.elements;
const anyInput = fileInput ?? form.querySelector("[type=file]");
let pending = new AbortController();
let sheetUrl = "";

// A result must not stay beside input that it does not belong to.
function clearResults() {
  pending.abort();
  pending = new AbortController();
  URL.revokeObjectURL(sheetUrl);
  results.replaceChildren();
  refusal.hidden = true;
  statusLine.textContent = "";
}

function refuse(reason) {
  statusLine.textContent = "";
  refusal.querySelector("p").textContent = reason;
  refusal.hidden = false;
  refusal.scrollIntoView({ block: "nearest" });
}

function show(answer) {
  statusLine.textContent = "";
  // The server has escaped all text in this, and the page's policy would run no script from it.
  results.innerHTML = answer.html;
  const sheet = Uint8Array.from(atob(answer.sheet), (character) => character.charCodeAt(0));
  sheetUrl = URL.createObjectURL(new Blob([sheet], { type: "text/csv" }));
  document.getElementById("download").href = sheetUrl;
  results.querySelector("h2").focus({ preventScroll: true });
  results.scrollIntoView({ block: "nearest" });
}

async function grade(parts) {
  clearResults();
  if (eventsInput) {
    if (!eventsInput.files.length) return refuse("Choose the file of events first.");
    parts.push(["events", eventsInput.files[0]]);
  }
  if (visitsInput?.files.length) parts.push(["visits", visitsInput.files[0]]);
  const size = parts.reduce((sum, [, part]) => sum + (part.size ?? part.length), 0);
  if (size > Number(form.dataset.limit)) return refuse(form.dataset.tooLarge);
  const body = new FormData();
  for (const [name, part] of parts) body.append(name, part);
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const { signal } = pending;
  statusLine.textContent = "Grading and explaining…";
  try {
    const response = await fetch("results", { method: "POST", body, headers, signal });
    if (response.status >= 500) return refuse("The server failed. Its terminal says why.");
    const answer = await response.json();
    if (response.ok) show(answer);
    else refuse(answer.detail);
  } catch {
    if (signal.aborted) return;
    refuse("Nothing could be sent. Check that the server still runs, and choose files, not a folder.");
  }
}

function gradeFiles() {
  if (fileInput?.files.length) grade([...fileInput.files].map((file) => ["file", file]));
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  for (const input of [fileInput, visitsInput]) if (input) input.value = "";
  // A file input that is left empty gives a file without a name.
  const isGiven = ([name, value]) => name !== "events" && value.name !== "";
  grade([...new FormData(form)].filter(isGiven));
});
form.addEventListener("input", clearResults);
fileInput?.addEventListener("change", gradeFiles);
eventsInput?.addEventListener("change", gradeFiles);
visitsInput?.addEventListener("change", gradeFiles);
// Choosing the same file again, after correcting it, would otherwise count as no change.
fileInput?.addEventListener("click", () => (fileInput.value = ""));

// Files may be dropped anywhere: a near miss would make the browser leave the page.
function inputUnder(event) {
  return event.target.closest?.(".drop")?.querySelector("input") ?? anyInput;
}
function highlight(input) {
  for (const zone of document.querySelectorAll(".drop")) {
    zone.classList.toggle("over", zone.contains(input));
  }
}
document.addEventListener("dragover", (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  highlight(inputUnder(event));
});
document.addEventListener("dragleave", () => highlight(null));
document.addEventListener("drop", (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  highlight(null);
  inputUnder(event).files = event.dataTransfer.files;
  clearResults();
  gradeFiles();
});
