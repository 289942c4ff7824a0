// The sheet for the chart is the page itself, laid out by print.css.

const button = document.getElementById("print");
const title = document.title;

// Browsers name a saved PDF after the title. It names the patient only for that moment, because
// titles stay in a browser's history.
addEventListener("beforeprint", () => (document.title = button.dataset.fileName));
addEventListener("afterprint", () => (document.title = title));
button.addEventListener("click", () => print());
