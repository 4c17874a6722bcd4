"use strict";

// Both features need a script, so their controls stay hidden without one.
for (const button of document.querySelectorAll("button.copy")) {
  button.hidden = false;
  button.addEventListener("click", async () => {
    const outcome = (await copy(button.previousElementSibling)) ? "Copied" : "Selected";
    button.textContent = document.getElementById("announcer").textContent = outcome;
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
}

async function copy(element) {
  try {
    await navigator.clipboard.writeText(element.textContent);
    return true;
  } catch {
    // Over plain HTTP there is no clipboard API.
    getSelection().selectAllChildren(element);
    return document.execCommand("copy");
  }
}

// A saved report has no server to filter for it.
const sieve = document.getElementById("sieve");
if (sieve) {
  sieve.hidden = false;
  sieve.addEventListener("submit", (event) => event.preventDefault());
  sieve.addEventListener("input", () => {
    const wanted = [...new FormData(sieve)].filter(([, value]) => value);
    for (const item of document.querySelectorAll("[data-subject]")) {
      item.hidden = !wanted.every(([name, value]) =>
        name === "subject"
          ? item.dataset.subject.toLowerCase().includes(value.toLowerCase())
          : item.dataset[name] === value,
      );
    }
    document.getElementById("no-match").hidden = !!document.querySelector(".row:not([hidden])");
  });
}
