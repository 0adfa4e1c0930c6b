# To publish from a fork: under Settings > Pages choose "GitHub Actions", then run this workflow.
name: site
on: workflow_dispatch
permissions:
  contents: write  # for the branch colab-notebooks, which each run replaces
  pages: write
  id-token: write
jobs:
  publish:
    runs-on: ubuntu-latest
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
      - run: make site
      - uses: actions/upload-pages-artifact@v5
        with:
          path: site
      - name: Publish the notebooks that the Colab buttons open
        run: |
          .venv/bin/python -m docs.book.colab
          git switch --orphan colab-notebooks
          git --work-tree build/colab add notebooks
          git -c user.name=calibkit -c user.email= commit --message "Copy $GITHUB_SHA for Colab"
          git push --force origin colab-notebooks
      - id: deployment
        uses: actions/deploy-pages@v5
