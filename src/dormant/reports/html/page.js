// The page is complete without this. It ties the timeline to the findings, and adds the filter.

const findings = [...document.querySelectorAll(".finding")];

function highlight(finding) {
  const number = finding?.id.replace("finding-", "");
  for (const element of document.querySelectorAll("[data-findings]")) {
    const isPart = element.dataset.findings.split(" ").includes(number);
    element.classList.toggle("faded", Boolean(finding) && !isPart);
  }
}

function reveal(hash) {
  const finding = document.getElementById(hash.slice(1));
  if (!findings.includes(finding)) return;
  finding.hidden = false;
  finding.open = true;
  finding.querySelector("summary").focus({ preventScroll: true });
  finding.scrollIntoView({ block: "nearest" });
  highlight(finding);
}

for (const finding of findings) {
  finding.querySelector("summary").addEventListener("click", () => {
    highlight(finding.open ? null : finding); // it toggles after this
  });
}

document.addEventListener("click", (event) => {
  const hash = event.target.closest("a[href^='#finding-']")?.getAttribute("href");
  if (!hash) return;
  event.preventDefault();
  history.replaceState(null, "", hash);
  reveal(hash);
});
window.addEventListener("hashchange", () => reveal(location.hash));
reveal(location.hash);

const filter = document.getElementById("filter");
if (filter) {
  const { rule, text, shown } = filter.elements;
  const summaries = findings.map((finding) => finding.firstElementChild.textContent.toLowerCase());
  filter.hidden = false;
  filter.addEventListener("submit", (event) => event.preventDefault());
  filter.addEventListener("input", () => {
    findings.forEach((finding, index) => {
      const hasRule = !rule.value || finding.dataset.rule === rule.value;
      finding.hidden = !hasRule || !summaries[index].includes(text.value.toLowerCase());
    });
    shown.value = `${findings.filter((finding) => !finding.hidden).length} shown`;
  });
}
